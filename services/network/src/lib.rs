//! Keeps resource groups, virtual networks and subnets as declared.
