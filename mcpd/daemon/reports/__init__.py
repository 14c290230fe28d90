"""What the daemon says of its servers in `ls`, `status` and `top`."""
