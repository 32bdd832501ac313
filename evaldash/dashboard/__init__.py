"""The Streamlit app: `server` starts and guards it, `shell` frames each page, `kit` is what pages share."""
