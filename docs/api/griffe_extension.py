"""Adapts the API reference to the package's own property decorator."""

import griffe


class ConstructorArguments(griffe.Extension):
    """Documents `@ConstructorArgument` methods as the read-only attributes that they define."""

    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        """Replace a decorated method with an attribute that has its docstring and return type."""
        if any(decorator.callable_path.endswith(".ConstructorArgument") for decorator in func.decorators):
            attribute = griffe.Attribute(
                func.name, annotation=func.returns, docstring=func.docstring, lineno=func.lineno
            )
            attribute.labels.add("property")
            func.parent.set_member(func.name, attribute)
