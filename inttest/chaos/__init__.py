"""Random faults against a cluster under checked traffic."""
