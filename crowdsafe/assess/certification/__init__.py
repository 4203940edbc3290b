"""Requirements, and the sequential tests that decide them."""
