// The viewer's public interface, for exported pages and the dashboard.

globalThis.AgentReplay = {
  el,
  format,
  patch: (text) => passage(text, "patch", null),
  themeButton,
  openDialog,
  mountRun,
  mountDiff,
  mountPage() {
    const page = JSON.parse(document.getElementById("document").textContent);
    (page.rows ? mountDiff : mountRun)(document.getElementById("page"), page);
  },
};
