"""A real server: its folder, its processes, and studies on the devices that connect."""
