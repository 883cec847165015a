"""The console: static pages that call the same API as any client.

`open/` is the sign-in page and all that it needs. `pages/` is for those who have signed in: one module for each page.
"""
