      # The dependencies in pyproject.toml, with its extras and groups for tests.
      python -m pip install --quiet tomli
      python - > /tmp/wanted.txt << 'END'
      import re, tomli
      toml = tomli.load(open("pyproject.toml", "rb"))
      project = toml.get("project", {})
      lists = [*project.get("optional-dependencies", {}).items(), *toml.get("dependency-groups", {}).items()]
      lists = [items for name, items in lists if "test" in name] or [items for name, items in lists if name == "dev"]
      for item in sum(lists, project.get("dependencies", [])):
          if isinstance(item, str) and re.split(r"[^\w.-]", item)[0] != project.get("name"):
              print(item)
      END
      python -m pip install --quiet -r /tmp/wanted.txt
