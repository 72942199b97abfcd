"""What is wrong with a dataset, and what it holds: the check, its summary and the counts that a site may release."""
