"""The bordered parts that views are made of. Each draws one aspect of a frame."""
