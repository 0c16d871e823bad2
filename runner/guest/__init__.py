"""What runs inside the sandbox. Standard library only.

Each module loaded here makes every fork slower, so `json`, `re` and `typing` are not imported
at the top of a module, and rarely needed modules load where they are used.
"""
