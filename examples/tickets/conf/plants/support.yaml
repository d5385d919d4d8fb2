# A plant is a tenant. This one takes every default.
