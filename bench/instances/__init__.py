"""What many instances cost, and how fast they move; docs/performance.md has the method."""
