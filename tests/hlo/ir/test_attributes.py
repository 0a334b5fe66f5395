import hlosim
from hlosim.hlo.ir import attributes, marks

MESHES = 'xla.sdy.meshes={mesh = #sdy.mesh<["x"=2, "y"=4]>}'
NESTED = 'config={"a":{"b":{"c":1}}}'


def module_with(fields: str):
    header = f"HloModule m, frontend_attributes={{{fields}}}"
    body = f"x = f32[] parameter(0), frontend_attributes={{{fields}}}"
    return hlosim.parse(f"{header}\nENTRY main {{\n{body}\n}}")


def test_setting_a_frontend_attribute_leaves_the_others_as_written():
    module = module_with(f'{MESHES},key="old",{NESTED}')
    for holder in (module, module.entry.root):
        attributes.set_frontend_attribute(holder, "key", "new")
        attributes.set_frontend_attribute(holder, "added", "1")
        expected = f'{{{MESHES},key="new",{NESTED},added="1"}}'
        assert holder.attributes["frontend_attributes"] == expected
        assert attributes.frontend_attributes(holder)["added"] == "1"


def test_a_mark_is_not_read_from_the_end_of_another_key():
    module = module_with('not_hlosim_generated="true"')
    assert not marks.is_generated(module)
    marks.mark_generated(module)
    assert marks.is_generated(hlosim.parse(str(module)))
