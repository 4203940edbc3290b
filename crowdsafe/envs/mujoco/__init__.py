"""MuJoCo tasks: batched stepping and disturbed dynamics."""
