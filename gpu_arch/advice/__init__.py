"""The newest builds that fit, and the commands that install them."""
