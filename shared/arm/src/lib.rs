//! Azure Resource Manager over HTTPS: credentials, errors and paging.
