"""Rendering of Meta-World states, with markers on the gripper and the object."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from prefworld.modules.extras import import_extra

GRIPPER_COLOUR = "#ffffff"
OBJECT_COLOUR = "#ffd21e"
RING_RADIUS = 0.045  # as a fraction of the image width
LEGEND = "A white ring marks the gripper, and a yellow one the object."
HIDDEN_GROUP = 5  # a geom and site group that MuJoCo does not render


class MetaWorldRenderer:
    """Renders stored states in a dedicated simulator, which is never stepped.

    The camera covers the gripper's workspace. The arm is hidden because it would occlude the scene,
    and rings mark the gripper and the object even when they are occluded.

    Args:
        simulator: a Meta-World env, which this renderer modifies.
        side: the width and height of an image, in pixels.
    """

    def __init__(self, simulator: Any, side: int) -> None:
        self.mujoco = import_extra("mujoco", "metaworld")
        self.simulator = simulator
        self.side = side
        self._goal_bytes = b""
        model = simulator.model
        model.vis.quality.offsamples = 0
        wrist_id = model.body("right_l6").id  # its descendants have higher ids
        is_robot = model.body_rootid == model.body_rootid[wrist_id]
        is_arm = is_robot & (np.arange(model.nbody) < wrist_id)
        model.geom_group[is_arm[model.geom_bodyid]] = HIDDEN_GROUP
        model.site_group[is_arm[model.site_bodyid]] = HIDDEN_GROUP
        self.renderer = self.mujoco.Renderer(model, side, side)
        self.camera = camera = self.mujoco.MjvCamera()
        camera.lookat[:], camera.distance = (0.03, 0.67, 0.18), 1.72
        camera.azimuth, camera.elevation = 122, -38

    def draw(self, state: Tensor) -> Image.Image:
        """Render ``state``: the joint positions, followed by the task's goal parameters."""
        simulator, flags = self.simulator, self.mujoco.mjtRndFlag
        joints, goal = np.split(state.double().numpy(), [simulator.model.nq])
        if goal.tobytes() != self._goal_bytes:  # only a reset moves the fixtures to a goal
            simulator._freeze_rand_vec, simulator._last_rand_vec = True, goal
            simulator.reset()
            self._goal_bytes = goal.tobytes()
        simulator.set_state(joints, np.zeros(simulator.model.nv))
        self.renderer.update_scene(simulator.data, self.camera)
        for effect in (flags.mjRND_SHADOW, flags.mjRND_REFLECTION):
            self.renderer.scene.flags[effect] = False  # makes software rendering 10× faster
        image = Image.fromarray(self.renderer.render())
        markers = {
            OBJECT_COLOUR: simulator._get_pos_objects()[:3],
            GRIPPER_COLOUR: simulator.tcp_center,
        }
        for colour, point in markers.items():
            centre = self.side * self.project_point(point)
            ImageDraw.Draw(image).circle(tuple(centre), RING_RADIUS * self.side, None, colour)
        return image

    def project_point(self, point: np.ndarray) -> np.ndarray:
        """Project ``point``, ``[3]``, onto the last image, as fractions of its width and height."""
        left, right = self.renderer.scene.camera
        offset = point - (left.pos + right.pos) / 2
        height = 2 * left.frustum_top / left.frustum_near * (offset @ left.forward)
        return 0.5 + np.array([np.cross(left.forward, left.up), -left.up]) @ offset / height
