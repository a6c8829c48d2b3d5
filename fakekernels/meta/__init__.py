"""`meta_as`: plain meta tensors get a device's results, from the rules."""
