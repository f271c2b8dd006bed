//! What Azure, and Lazuli, accept as a name.

use std::ops::RangeInclusive;

pub(super) struct Rule {
    pub description: &'static str,
    pub allows: fn(&str) -> bool,
}

/// ASCII letters, digits and `inner`; it starts with a letter or digit, and ends with one or `last`.
fn word(text: &str, length: RangeInclusive<usize>, inner: &str, last: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    length.contains(&text.len())
        && text.chars().all(|c| plain(c) || inner.contains(c))
        && text.starts_with(plain)
        && text.ends_with(|c| plain(c) || last.contains(c))
}

/// The form of a stack's name, a namespace and an installation. It is one token of a subject.
pub fn is_dns_label(text: &str) -> bool {
    word(text, 1..=63, "-", "") && !text.contains(|c: char| c.is_ascii_uppercase())
}

pub(crate) fn is_domain(text: &str) -> bool {
    let label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    text.len() <= 253 && text.split('.').all(label)
}

pub(super) const DNS_LABEL: Rule = Rule {
    description: "a DNS label: up to 63 lower-case letters, digits and inner hyphens",
    allows: is_dns_label,
};

pub(super) const LABEL_KEY: Rule = Rule {
    description: "up to 253 letters, digits and inner `-_./`",
    allows: |text| word(text, 1..=253, "-_./", ""),
};

pub(super) const LABEL_VALUE: Rule = Rule {
    description: "up to 63 letters, digits and inner `-_.`",
    allows: |text| word(text, 1..=63, "-_.", ""),
};

pub(super) const GUID: Rule = Rule {
    description: "a GUID",
    allows: |text| {
        text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
    },
};

pub(super) const LOCATION: Rule =
    Rule { description: "an Azure region such as westeurope", allows: |text| word(text, 2..=63, "", "") };

pub(super) const GROUP: Rule = Rule {
    description: "up to 90 letters, digits and `_-.()`, not ending in a dot",
    allows: |text| {
        text.chars().count() <= 90
            && text.chars().all(|c| c.is_alphanumeric() || "_-.()".contains(c))
            && !text.ends_with('.')
    },
};

pub(super) const VIRTUAL_NETWORK: Rule = Rule {
    description: "2 to 64 letters, digits and `_.-`, starting with a letter or digit and ending with one or `_`",
    allows: |text| word(text, 2..=64, "_.-", "_"),
};

/// Subnets, peerings, NICs, IP configurations and links.
pub(super) const NETWORK_RESOURCE: Rule = Rule {
    description: "up to 80 letters, digits and `_.-`, starting with a letter or digit and ending with one or `_`",
    allows: |text| word(text, 1..=80, "_.-", "_"),
};

pub(super) const ZONE: Rule = Rule {
    description: "a domain of 2 to 34 labels, each of letters, digits, `_` and `-`",
    allows: |text| is_domain(text) && (2..=34).contains(&text.split('.').count()),
};

pub(super) const RECORD: Rule = Rule {
    description: "`@`, or labels of letters, digits, `_` and `-`, of which the first may be `*`",
    allows: |text| matches!(text, "@" | "*") || is_domain(text.strip_prefix("*.").unwrap_or(text)),
};

pub(super) const CLUSTER: Rule = Rule {
    description: "up to 63 letters, digits and inner `_-`",
    allows: |text| word(text, 1..=63, "_-", ""),
};

pub(super) const POOL: Rule = Rule {
    description: "up to 12 lower-case letters and digits, starting with a letter",
    allows: |text| {
        text.len() <= 12
            && text.starts_with(|c: char| c.is_ascii_lowercase())
            && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    },
};

pub(super) const VM_SIZE: Rule =
    Rule { description: "a VM size such as Standard_D4s_v5", allows: |text| word(text, 1..=80, "_-", "") };

pub(super) const DNS_PREFIX: Rule = Rule {
    description: "up to 54 letters, digits and inner hyphens",
    allows: |text| word(text, 1..=54, "-", ""),
};

pub(super) const PLAIN: Rule = Rule {
    description: "up to 80 letters, digits and inner `_-`",
    allows: |text| word(text, 1..=80, "_-", ""),
};

pub(super) const SERVICE_ENDPOINT: Rule = Rule {
    description: "a service such as Microsoft.Storage",
    allows: |text| word(text, 3..=80, ".", "") && text.contains('.'),
};

pub(super) const DELEGATION: Rule = Rule {
    description: "a service such as Microsoft.Web/serverFarms",
    allows: |text| word(text, 5..=80, "./", "") && text.contains('.') && text.contains('/'),
};

pub(super) const TAINT: Rule = Rule {
    description: "`key=value:Effect`, with the effect NoSchedule, PreferNoSchedule or NoExecute",
    allows: |text| {
        let (pair, effect) = text.rsplit_once(':').unwrap_or_default();
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        matches!(effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute")
            && (LABEL_KEY.allows)(key)
            && (value.is_empty() || (LABEL_VALUE.allows)(value))
    },
};

/// A key's data starts with the length and name of its type, which is what makes `AAAA`.
pub(super) const SSH_KEY: Rule = Rule {
    description: "an OpenSSH public key: `ssh-rsa AAAA...` or `ssh-ed25519 AAAA...`",
    allows: |text| {
        let mut words = text.split(' ');
        let (kind, data) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let starts = [("ssh-rsa", "AAAAB3NzaC1yc2E"), ("ssh-ed25519", "AAAAC3NzaC1lZDI1NTE5")];
        starts.iter().any(|(known, start)| kind == *known && data.starts_with(start))
            && data.len() >= 68
            && data.len().is_multiple_of(4)
            && data.trim_end_matches('=').chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c))
            && !text.contains(char::is_control)
    },
};
