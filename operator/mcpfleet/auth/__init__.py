"""Who a caller is, what it may do, and OAuth to servers."""
