//! Azure's naming rules.

use crate::model::arm_error::ArmError;
use crate::model::id::{Kind, ResourceId};

pub fn check(id: &ResourceId) -> Result<(), ArmError> {
    let name = id.name();
    let valid = match id.kind {
        Kind::Group => {
            name.chars().count() <= 90
                && !name.ends_with('.')
                && name.chars().all(|c| c.is_alphanumeric() || "_-.()".contains(c))
        }
        Kind::Vnet => name.len() >= 2 && is_network_name(name, 64),
        Kind::Subnet | Kind::Peering | Kind::Nic | Kind::Link => is_network_name(name, 80),
        Kind::Zone => {
            name.len() <= 63 && (2..=34).contains(&name.split('.').count()) && name.split('.').all(is_label)
        }
        Kind::RecordSet => {
            matches!(name, "@" | "*") || name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label)
        }
        Kind::Cluster => {
            is_label(name) && name.starts_with(is_alphanumeric) && name.ends_with(is_alphanumeric)
        }
        Kind::Pool => {
            name.len() <= 12
                && name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        }
        Kind::Foreign => !name.is_empty() && !name.contains('/'),
    };
    let message = || format!("The name '{name}' is not valid for '{}'.", id.resource_type);
    match id.kind {
        _ if valid => Ok(()),
        Kind::Group => Err(ArmError::new(400, "InvalidResourceGroup", message())),
        Kind::Zone | Kind::Link | Kind::RecordSet => Err(ArmError::dns(400, "BadRequest", message())),
        Kind::Cluster | Kind::Pool => Err(ArmError::aks(400, "InvalidParameter", message())),
        _ => Err(ArmError::network(400, "InvalidResourceName", message())),
    }
}

fn is_alphanumeric(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

fn is_label(label: &str) -> bool {
    (1..=63).contains(&label.len()) && label.chars().all(|c| is_alphanumeric(c) || c == '_' || c == '-')
}

fn is_network_name(name: &str, max_length: usize) -> bool {
    name.len() <= max_length
        && name.starts_with(is_alphanumeric)
        && name.ends_with(|c| is_alphanumeric(c) || c == '_')
        && name.chars().all(|c| is_alphanumeric(c) || "_.-".contains(c))
}
