// Replace the page with the login page when its session ends. The server has already stopped answering;
// this only removes the results that are still on the screen.
const CHECK_INTERVAL_MILLISECONDS = 4000;
setInterval(async () => {
  const response = await fetch(location.pathname, { method: "HEAD", cache: "no-store" }).catch(() => null);
  if (response?.status === 403) location.reload();
}, CHECK_INTERVAL_MILLISECONDS);
