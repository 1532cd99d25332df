"""Pure logic that devices and the server share."""
