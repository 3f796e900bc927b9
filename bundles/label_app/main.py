"""MONAI Label's entry point, which must hold a direct subclass of `MONAILabelApp`. Start it with `make label`."""

from monailabel.interfaces.app import MONAILabelApp

from uqrecon.label.app import Uqrecon


class App(Uqrecon, MONAILabelApp):
    pass
