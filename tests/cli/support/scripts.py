"""Shell scripts that stand in for other programs."""


def write_script(path, body, shell="/bin/sh"):
    path.write_text(f"#!{shell}\n{body}\n")
    path.chmod(0o755)
    return path
