# The tenant of examples/tenant.yaml, for azurerm. The hub is there beforehand.
# It has no vault, since azurerm calls a vault's own endpoint, which the simulator lacks. The vault's secret, role
# assignment, diagnostic setting and private endpoint are left out with it.

locals {
  group    = azurerm_resource_group.tenant.name
  location = azurerm_resource_group.tenant.location
  hub      = "/subscriptions/99999999-9999-9999-9999-999999999999/resourceGroups/hub-rg/providers/Microsoft.Network"
  hub_zone = "privatelink.westeurope.azmk8s.io"
  zones = {
    vault = "privatelink.vaultcore.azure.net"
    blob  = "privatelink.blob.core.windows.net"
    db    = "tenant.postgres.database.azure.com"
  }
}

resource "azurerm_resource_group" "tenant" {
  name     = "tenant-rg"
  location = "westeurope"
}

resource "azurerm_network_security_group" "nodes" {
  name                = "nodes-nsg"
  resource_group_name = local.group
  location            = local.location
}

resource "azurerm_network_security_group" "db" {
  name                = "db-nsg"
  resource_group_name = local.group
  location            = local.location
  security_rule {
    name                       = "postgres"
    priority                   = 100
    direction                  = "Inbound"
    access                     = "Allow"
    protocol                   = "Tcp"
    source_port_range          = "*"
    source_address_prefixes    = ["10.50.0.0/22", "10.50.5.0/24"]
    destination_address_prefix = "*"
    destination_port_range     = "5432"
  }
  security_rule {
    name                       = "nothing-else"
    priority                   = 4000
    direction                  = "Inbound"
    access                     = "Deny"
    protocol                   = "*"
    source_port_range          = "*"
    source_address_prefix      = "VirtualNetwork"
    destination_address_prefix = "*"
    destination_port_range     = "*"
  }
}

resource "azurerm_route_table" "routes" {
  name                = "routes"
  resource_group_name = local.group
  location            = local.location
  route {
    name           = "other-tenants"
    address_prefix = "10.0.0.0/8"
    next_hop_type  = "None"
  }
}

# Subnets go inline, which saves an operation for each.
resource "azurerm_virtual_network" "tenant" {
  name                = "tenant"
  resource_group_name = local.group
  location            = local.location
  address_space       = ["10.50.0.0/16"]
  subnet {
    name             = "nodes"
    address_prefixes = ["10.50.0.0/22"]
    security_group   = azurerm_network_security_group.nodes.id
    route_table_id   = azurerm_route_table.routes.id
  }
  subnet {
    name             = "endpoints"
    address_prefixes = ["10.50.4.0/24"]
  }
  subnet {
    name              = "db"
    address_prefixes  = ["10.50.5.0/24"]
    security_group    = azurerm_network_security_group.db.id
    service_endpoints = ["Microsoft.Storage"]
    delegation = [{
      name               = "postgres"
      service_delegation = [{ name = "Microsoft.DBforPostgreSQL/flexibleServers", actions = [] }]
    }]
  }
}

resource "azurerm_virtual_network_peering" "to_hub" {
  name                      = "hub"
  resource_group_name       = local.group
  virtual_network_name      = azurerm_virtual_network.tenant.name
  remote_virtual_network_id = "${local.hub}/virtualNetworks/hub"
}

resource "azurerm_virtual_network_peering" "from_hub" {
  provider                  = azurerm.hub
  name                      = "tenant"
  resource_group_name       = "hub-rg"
  virtual_network_name      = "hub"
  remote_virtual_network_id = azurerm_virtual_network.tenant.id
}

resource "azurerm_private_dns_zone_virtual_network_link" "hub" {
  provider              = azurerm.hub
  name                  = "tenant"
  resource_group_name   = "hub-rg"
  private_dns_zone_name = local.hub_zone
  virtual_network_id    = azurerm_virtual_network.tenant.id
}

resource "azurerm_private_dns_zone" "own" {
  for_each            = local.zones
  name                = each.value
  resource_group_name = local.group
}

resource "azurerm_private_dns_zone_virtual_network_link" "own" {
  for_each              = azurerm_private_dns_zone.own
  name                  = "tenant"
  resource_group_name   = local.group
  private_dns_zone_name = each.value.name
  virtual_network_id    = azurerm_virtual_network.tenant.id
}

resource "azurerm_user_assigned_identity" "cluster" {
  name                = "cluster"
  resource_group_name = local.group
  location            = local.location
}

resource "azurerm_user_assigned_identity" "app" {
  name                = "app"
  resource_group_name = local.group
  location            = local.location
}

resource "azurerm_role_assignment" "cluster" {
  for_each = {
    network = { role = "Network Contributor", scope = azurerm_virtual_network.tenant.id }
    routes  = { role = "Network Contributor", scope = azurerm_route_table.routes.id }
    dns     = { role = "Private DNS Zone Contributor", scope = "${local.hub}/privateDnsZones/${local.hub_zone}" }
  }
  role_definition_name = each.value.role
  scope                = each.value.scope
  principal_id         = azurerm_user_assigned_identity.cluster.principal_id
  principal_type       = "ServicePrincipal"
}

resource "azurerm_role_assignment" "app" {
  role_definition_name = "Storage Blob Data Contributor"
  scope                = azurerm_storage_container.uploads.id
  principal_id         = azurerm_user_assigned_identity.app.principal_id
  principal_type       = "ServicePrincipal"
}

resource "azurerm_kubernetes_cluster" "tenant" {
  depends_on                = [azurerm_role_assignment.cluster]
  name                      = "tenant"
  resource_group_name       = local.group
  location                  = local.location
  dns_prefix                = "tenant"
  private_cluster_enabled   = true
  private_dns_zone_id       = "${local.hub}/privateDnsZones/${local.hub_zone}"
  local_account_disabled    = true
  oidc_issuer_enabled       = true
  workload_identity_enabled = true
  identity {
    type         = "UserAssigned"
    identity_ids = [azurerm_user_assigned_identity.cluster.id]
  }
  azure_active_directory_role_based_access_control {
    tenant_id          = azurerm_user_assigned_identity.cluster.tenant_id
    azure_rbac_enabled = true
  }
  network_profile {
    network_plugin      = "azure"
    network_plugin_mode = "overlay"
    pod_cidr            = "192.168.0.0/16"
    service_cidr        = "172.16.0.0/16"
    dns_service_ip      = "172.16.0.10"
  }
  default_node_pool {
    name           = "system"
    vm_size        = "Standard_D4s_v5"
    node_count     = 3
    vnet_subnet_id = "${azurerm_virtual_network.tenant.id}/subnets/nodes"
  }
}

resource "azurerm_federated_identity_credential" "app" {
  name                      = "app-pods"
  user_assigned_identity_id = azurerm_user_assigned_identity.app.id
  issuer                    = azurerm_kubernetes_cluster.tenant.oidc_issuer_url
  subject                   = "system:serviceaccount:app:app"
  audience                  = ["api://AzureADTokenExchange"]
}

resource "azurerm_postgresql_flexible_server" "db" {
  depends_on                    = [azurerm_private_dns_zone_virtual_network_link.own["db"]]
  name                          = "tenant-db-4711"
  resource_group_name           = local.group
  location                      = local.location
  sku_name                      = "GP_Standard_D2ds_v5"
  version                       = "16"
  storage_mb                    = 131072
  administrator_login           = "tenant"
  administrator_password        = "Only-on-the-simulator-1"
  public_network_access_enabled = false
  delegated_subnet_id           = "${azurerm_virtual_network.tenant.id}/subnets/db"
  private_dns_zone_id           = azurerm_private_dns_zone.own["db"].id
}

resource "azurerm_postgresql_flexible_server_database" "app" {
  name      = "app"
  server_id = azurerm_postgresql_flexible_server.db.id
}

resource "azurerm_storage_account" "storage" {
  name                          = "tenantdata4711"
  resource_group_name           = local.group
  location                      = local.location
  account_tier                  = "Standard"
  account_replication_type      = "ZRS"
  shared_access_key_enabled     = false
  public_network_access_enabled = false
  blob_properties {
    delete_retention_policy {
      days = 7
    }
  }
}

resource "azurerm_storage_container" "uploads" {
  name               = "uploads"
  storage_account_id = azurerm_storage_account.storage.id
}

resource "azurerm_private_endpoint" "blob" {
  name                = "blob-endpoint"
  resource_group_name = local.group
  location            = local.location
  subnet_id           = "${azurerm_virtual_network.tenant.id}/subnets/endpoints"
  private_service_connection {
    name                           = "blob"
    private_connection_resource_id = azurerm_storage_account.storage.id
    subresource_names              = ["blob"]
    is_manual_connection           = false
  }
  private_dns_zone_group {
    name                 = "blob-dns"
    private_dns_zone_ids = [azurerm_private_dns_zone.own["blob"].id]
  }
}

resource "azurerm_log_analytics_workspace" "logs" {
  name                = "logs"
  resource_group_name = local.group
  location            = local.location
  sku                 = "PerGB2018"
  retention_in_days   = 30
}

resource "azurerm_monitor_diagnostic_setting" "cluster" {
  name                       = "cluster-audit"
  target_resource_id         = azurerm_kubernetes_cluster.tenant.id
  log_analytics_workspace_id = azurerm_log_analytics_workspace.logs.id
  enabled_log {
    category = "kube-audit-admin"
  }
}
