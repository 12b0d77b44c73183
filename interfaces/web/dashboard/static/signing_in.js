import { ask } from "./commands.js";
import { onSubmit, tell } from "./dialogs.js";

const url = `${document.documentElement.dataset.prefix}/session`;
const form = document.querySelector("#sign-in");

if (form) {
  onSubmit(form, async () => {
    const authorization = `Bearer ${form.querySelector("input").value.trim()}`;
    await ask(url, { method: "POST", headers: { authorization } });
    location.reload();
  });
}

document.querySelector("#sign-out")?.addEventListener("click", async () => {
  try {
    await ask(url, { method: "DELETE" });
    location.reload();
  } catch (error) {
    tell(`You may still be signed in. ${error.message}`);
  }
});
