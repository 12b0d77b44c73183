"""Workers: claiming due work, deciding for runs, calling handlers, and keeping leases."""
