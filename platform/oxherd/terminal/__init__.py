"""What people see. Progress goes to stderr, and users' text is never read as markup."""
