// Switches between light and dark. The system's setting applies until the reader chooses.

const THEME_KEY = "agent-replay-theme";

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // a sandboxed frame or a private window may have no storage
  }
}

function themeButton() {
  return iconButton("theme", "Switch between light and dark", () => {
    const chosen = document.documentElement.dataset.theme;
    const isDark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    const theme = (document.documentElement.dataset.theme = isDark ? "light" : "dark");
    withStorage((storage) => storage.setItem(THEME_KEY, theme));
  });
}

document.documentElement.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
