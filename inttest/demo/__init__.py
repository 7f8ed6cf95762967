"""`./dev demo`: what cplb does, shown in private namespaces."""
