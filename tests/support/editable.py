"""What ``pip install -e`` leaves in site-packages."""

import json


def install_editable(packages, name, project, hook=None):
    """The hook is a file's name and text. By default it puts the project on the import path."""
    file, text = hook or (f"{name}.pth", f"{project}\n")
    (record := packages / f"{name}-1.dist-info").mkdir(parents=True)
    (packages / file).write_text(text)
    (record / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (record / "RECORD").write_text(f"{file},,\n")
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    (record / "direct_url.json").write_text(json.dumps(origin))
