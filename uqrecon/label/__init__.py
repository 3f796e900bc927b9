"""A MONAI Label app. It needs the server's own environment, which `make label` sets up."""
