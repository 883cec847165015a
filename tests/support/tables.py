"""Files of tables, for tests."""

import zipfile


def write_workbook(path, **sheets):
    """The least that an OpenDocument spreadsheet needs."""

    def cell(value):
        kind = "string" if isinstance(value, str) else "float"
        key = "string-value" if isinstance(value, str) else "value"
        return f'<table:table-cell office:value-type="{kind}" office:{key}="{value}"/>'

    tables = "".join(
        f'<table:table table:name="{name}">'
        + "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        + "</table:table>"
        for name, rows in sheets.items()
    )
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<office:spreadsheet>{tables}</office:spreadsheet>")
    return path
