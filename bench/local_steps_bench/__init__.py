"""Local steps: what they cost in loss, and what they gain on a slow link."""
