"""ComfyUI-Restyle: repaint a picture in the style of another."""

WEB_DIRECTORY = "web"


async def comfy_entrypoint() -> object:
    # Imported here so that the package also works where there is no ComfyUI.
    from .nodes import RestyleExtension

    return RestyleExtension()
