"""What clients feel when a controller dies or the VIP moves; docs/failover.md has the method."""
