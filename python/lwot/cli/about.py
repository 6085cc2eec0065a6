"""The command that shows how lwot was built."""

import lwot

from .options import app


@app.command()
def info() -> None:
    """Show the build, the instruction set and the GPUs."""
    import torch

    import lwot_ext

    build = lwot_ext.build_info()
    print(f"lwot             {lwot.__version__}")
    print(f"torch            {torch.__version__}")
    print(f"compiler         {build.compiler}")
    print(f"instruction set  {build.instruction_set}")
    print(f"threads          {torch.get_num_threads()}")
    print(f"CUDA kernels     {f'built with CUDA {build.cuda}' if build.cuda else 'not built'}")
    print(f"GPU              {'; '.join(build.gpus) or 'none that torch can use'}")
