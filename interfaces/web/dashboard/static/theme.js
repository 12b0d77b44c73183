// This runs before the first paint, so that a chosen theme never flashes the other.
{
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("reins-theme") ?? "";

  addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const chosen = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
    root.dataset.theme = chosen === usual ? "" : chosen;
    localStorage.setItem("reins-theme", root.dataset.theme);
  });
}
