"""The time and memory of every command, API call and page. See docs/methods/performance.md."""
