"""The operator's page. `dashboard.py` lists its addresses, and the view behind each.

All of its addresses are siblings and all links are relative, so it works under any prefix and
behind any proxy. It has no script, and its policy lets a browser load nothing else.
"""
