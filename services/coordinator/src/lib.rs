//! Stores stacks, hands their items to the services and folds the reports into conditions.
