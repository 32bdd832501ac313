"""One script a page. `evaldash.dashboard.components.url.PAGES` lists them."""
