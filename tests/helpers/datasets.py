"""Small simulated datasets in the supported directory layouts."""

from functools import cache

import cv2
import numpy as np

from fieldpheno.datasets.samples import SemanticClass
from fieldpheno.geometry.box import Box
from fieldpheno.simulation.field import make_demo_field, render_field


@cache
def make_sample(seed):
    return render_field(make_demo_field(seed, size_mm=70, weeds_per_m2=40), Box(-96, 0, 96, 352), 1.0)


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), image[..., ::-1] if image.ndim == 3 else image)


def write_phenobench(root, split, seeds):
    for seed in seeds:
        scene = make_sample(seed)
        images = {
            "images": scene.rgb,
            "semantics": scene.class_map.astype(np.uint16),
            "plant_instances": scene.plants.astype(np.uint16),
            "leaf_instances": (scene.leaves * (scene.class_map == SemanticClass.CROP)).astype(np.uint16),
            "plant_visibility": np.full_like(scene.class_map, 255),
            "leaf_visibility": np.full_like(scene.class_map, 255),
        }
        for directory, image in images.items():
            save_image(root / split / directory / f"{seed}.png", image)
    return root


def write_cvppp(root, split, seeds):
    for seed in seeds:
        scene = make_sample(seed)
        save_image(root / split / f"{seed}_rgb.png", scene.rgb)
        colors = np.random.default_rng(0).integers(1, 255, (scene.leaves.max() + 1, 3), np.uint8)
        save_image(
            root / split / f"{seed}_label.png",
            colors[scene.leaves] * (scene.class_map == SemanticClass.CROP)[..., None],
        )
    return root


def write_weyler(root, split, seeds):
    for seed in seeds:
        scene = make_sample(seed)
        save_image(root / "images" / split / f"{seed}.png", scene.rgb)
        for part, ids in (("parts", scene.leaves), ("global", scene.plants)):
            (root / "annos" / split / part).mkdir(parents=True, exist_ok=True)
            packed = (ids << 16 | 1) * (scene.class_map == SemanticClass.CROP)
            packed.astype("<u4").tofile(root / "annos" / split / part / f"{seed}.semantic")
    return root
