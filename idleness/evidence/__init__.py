"""What is known of the work in a session, as pure folds: leases, reports, processes and their effort."""
