"""`generate` for a compiled model of Transformers. It is imported only once there is one."""
