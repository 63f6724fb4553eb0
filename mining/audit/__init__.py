"""What the backbone is too coarse for, or blind to: small and faint marks, and how whole images were made.

It works on pixels. `search` finds a target's overlays, by way of `patches` and `growing`. `looking` applies them to
any images and takes their `measures`. `findings` turns what was seen into patterns: overlays and `styles`.
"""
