"""What code may do and spend: rules, approvals and budgets."""
