"""What a whole cluster carries through its VIP, per CPU second."""
