"""How each kind of sender proves who it is. `ingress/schemes.py` lists them."""
