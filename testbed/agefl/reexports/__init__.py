"""Public names from the other packages. lazy_loader can reach only modules inside this one."""
