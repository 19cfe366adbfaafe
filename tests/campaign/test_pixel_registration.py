import cv2
import numpy as np
import pytest

from fieldpheno.campaign.overview import OverviewGrid
from fieldpheno.campaign.pixel_registration import register_overview
from tests.helpers.campaigns import PIXEL_SIZE_M, render_trial


def render_overview(growth, seed=0):
    red, green, _ = np.moveaxis(render_trial(growth, seed).astype(np.float32), 2, 0)
    return (green - red) / (green + red)


def register_images(overview, reference):
    return register_overview(overview, reference, OverviewGrid(0, PIXEL_SIZE_M, overview.shape))


@pytest.mark.parametrize(
    ("shift", "angle_deg", "growth"),
    [(0, 0, 0.7), (0.33 - 0.21j, 0, 0.7), (1.5 + 3j, 0, 0.7), (-2 + 1j, 2, 0.7), (0.8, 0, 1)],
    ids=["none", "fractional", "one plot pitch", "rotated", "closed canopy"],
)
def test_transform_is_recovered_despite_crop_growth(shift, angle_deg, growth):
    rotation, overview = np.exp(1j * np.radians(angle_deg)), render_overview(growth)
    matrix = np.array(
        [[rotation.real, -rotation.imag, shift.real], [rotation.imag, rotation.real, shift.imag]]
    )
    matrix[:, 2] /= PIXEL_SIZE_M
    overview = cv2.warpAffine(overview, matrix, overview.shape[::-1], borderValue=(np.nan,))
    transform = register_images(overview, render_overview(0.3))
    corners = np.array([3 + 3j, 14.5 + 17j])
    assert abs(transform(rotation * corners + shift) - corners).max() < PIXEL_SIZE_M / 2


def test_identical_plots_without_a_border_are_ambiguous():
    overview = render_overview(1)[30:180, 30:150]
    assert register_images(np.roll(overview, 4, axis=1), overview) is None


def test_continuous_rows_are_ambiguous():
    overview = np.tile(render_overview(0.5)[40], (150, 1))
    assert register_images(np.roll(overview, 4, axis=1), overview) is None


@pytest.mark.parametrize("overview", [render_overview(0), np.full((200, 175), np.nan, np.float32)])
def test_bare_soil_or_nodata_matches_nothing(overview):
    assert register_images(overview, render_overview(0.5)) is None
    assert register_images(render_overview(0.5), overview) is None
