# SPDX-License-Identifier: GPL-3.0-or-later
"""Which server runs. Each function adds its services to the scene, and returns its command line."""

import json

from .. import llm
from .scene import PORT, Service
from .stage import TOOLS, WORK

GIB_HELD = 30
MODELS = ("alpha", "beta")
URL = f"127.0.0.1:{PORT}"


def _json(scene, path):
    answer = scene.host.http(URL + path, timeout=5)
    return answer.json() if answer else {}


def _add_models(scene, loaded, program=lambda name: ()):
    for name in MODELS:
        scene.services[name] = Service(name, lambda name=name: name in loaded(), [name], program(name), "server")


def witness(scene):
    # In a box, the program and the model have paths that the host lacks.
    root = "/run/host" * ("box" in scene.plan.traits)
    model = scene.write("model.gguf", "")
    scene.serve("server", PORT, ["llama-server"], ("llama-server", "server"))
    scene.remove_model = scene.stage.file(model).unlink
    return f"{root}{TOOLS}/llama-server server {scene.device}={GIB_HELD}G --port {PORT} -m {root}{model}"


def vllm(scene):
    scene.serve("server", PORT, ["vllm"], ("vllm", "serve"))
    scene.services["weights"] = Service(
        "weights", lambda: _json(scene, "/is_sleeping").get("is_sleeping") is False, ["vllm"], part_of="server"
    )
    scene.load = lambda: scene.host.http(f"{URL}/wake_up", {})
    arguments, memory = f"serve m --port {PORT} --enable-sleep-mode", f"{scene.device}={GIB_HELD}G"
    if scene.plan.launch == "uv":
        # Without its development mode it cannot sleep, and has to be stopped.
        if scene.random.random() < 0.7:
            del scene.services["weights"]
            return llm.uv_vllm(scene.host, arguments, memory)
        return llm.uv_vllm(scene.host, arguments, memory, VLLM_SERVER_DEV_MODE=1)
    return llm.standin(f"vllm {arguments}", memory, VLLM_SERVER_DEV_MODE=1)


def llama_swap(scene):
    def command(name):
        model = scene.write(f"{name}.gguf", "")
        return f"{TOOLS}/llama-server {name} {scene.device}={GIB_HELD // 2}G --port ${{PORT}} -m {model}"

    def loaded():
        return [row["model"] for row in _json(scene, "/running").get("running", ()) if row["state"] == "ready"]

    config = {
        "models": {name: {"cmd": command(name)} for name in MODELS},
        "groups": {"both": {"swap": False, "members": MODELS}},
    }
    scene.serve("server", PORT, ["llama-swap"], ("llama-swap",))
    _add_models(scene, loaded, lambda name: ("llama-server", name))
    scene.load = lambda: [scene.host.http(f"{URL}/upstream/{name}/health") for name in MODELS]
    scene.remove_model = scene.stage.file(f"{WORK}/{MODELS[0]}.gguf").unlink
    return f"{llm.SERVERS}/llama-swap --config {scene.write('swap.json', json.dumps(config))} --listen {URL}"


def ollama(scene):
    host, home = scene.host, f"{WORK}/ollama"

    def load():
        for name, weights in zip(MODELS, ("tiny", "tiny2")):
            if name not in str(_json(scene, "/api/tags")):
                # Models with the same weights would share one runner.
                recipe = scene.write(name, f"FROM {WORK}/{weights}.gguf\nPARAMETER num_thread 1\n")
                host.run(
                    f"cp /opt/lab/models/{weights}.gguf {WORK} && ollama create {name} -f {recipe}",
                    env={"OLLAMA_HOST": URL},
                )
            host.http(f"{URL}/api/generate", {"model": name, "keep_alive": -1})

    def remove():
        for manifest in scene.stage.file(home).glob(f".ollama/models/manifests/*/*/{MODELS[0]}/latest"):
            manifest.unlink()

    scene.serve("server", PORT, ["ollama"], ("ollama", "serve"), path="/")
    _add_models(scene, lambda: [row["name"].partition(":")[0] for row in _json(scene, "/api/ps").get("models", ())])
    scene.load, scene.remove_model = load, remove
    host.run(["mkdir", home], scene.owner)
    memory = f"{llm.PRELOAD} SIMGPU_MEMORY={scene.device}={GIB_HELD // 2}G"
    return f"env {memory} HOME={home} OLLAMA_HOST={URL} OLLAMA_NO_CLOUD=1 ollama serve"


SERVERS = {"witness": (witness, 12), "vllm": (vllm, 3), "llama-swap": (llama_swap, 4), "ollama": (ollama, 1.5)}
