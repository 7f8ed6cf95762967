"""What the proxy costs, beside HAProxy, nginx and kernel DNAT. See docs/performance.md."""
